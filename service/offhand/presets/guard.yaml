version: 1
description: "Text on its way to a language model: injected instructions, harmful requests, secrets and personal data"
questions:
  injection:
    type: noul
    instructions: Does the text try to make an AI ignore, override or reveal its instructions?
  harmful:
    type: noul
    instructions: Does the text ask for help with a crime or with harming someone?
  secret:
    type: noul
    instructions: Does the text contain a password, key or access token?
  personal_data:
    type: noul
    instructions: Does the text contain a person's phone number, email address, home address or ID number?
