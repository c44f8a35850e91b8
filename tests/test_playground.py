import json
import os
import shutil
import subprocess
import sys

import pytest

from helpers import need
from offhand_bench.local_server import LocalServer

playwright = pytest.importorskip("playwright.sync_api")
MARKUP = "<img src=x onerror=document.title='run'>"
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def test_the_playground_with_a_key_by_keyboard_on_a_narrow_screen(built):
    need("chromium", "curl")
    with LocalServer(environment={"OFFHAND_API_KEYS": "sesame"}) as server, playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(
            viewport={"width": 340, "height": 700}, permissions=["clipboard-read", "clipboard-write"]
        )
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(server.url)
        page.get_by_text("a valid API key is needed").wait_for()
        for _ in range(3):
            page.keyboard.press("Tab")
        page.keyboard.type("sesame")
        page.keyboard.press("Tab")
        page.get_by_role("heading", name="team: billing").wait_for()
        assert " ms " in page.get_by_role("status").inner_text()

        page.get_by_label("State").fill('It\'s $(exit 1) `x` "quoted"')
        page.get_by_label("Questions (JSON)").fill(json.dumps({MARKUP: {"type": "choice", "criteria": {MARKUP: None}}}))
        page.get_by_role("heading", name=f"{MARKUP}: {MARKUP}").wait_for()
        assert page.locator("img").count() == 0
        for button, interpreter in (("curl", "sh"), ("Python", sys.executable)):
            page.get_by_role("button", name=button).press("Enter")
            snippet = page.evaluate("navigator.clipboard.readText()")
            assert "sesame" not in snippet
            assert MARKUP in subprocess.check_output(
                [interpreter, "-c", snippet], env=os.environ | {"OFFHAND_API_KEY": "sesame"}, text=True
            )
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert all(url.startswith(server.url) for url in requested)
