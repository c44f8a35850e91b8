# To bake in your own model folder: docker build --build-arg MODEL=path/inside/this/folder .
FROM python:3.11-slim AS build
ARG MODEL=models/offhand_models/base
ENV OFFHAND_HOME=/opt/offhand/home
COPY . /opt/source
RUN python -m venv /opt/offhand/venv
RUN /opt/offhand/venv/bin/pip install --no-cache-dir -c /opt/source/constraints.txt /opt/source
COPY ${MODEL} /opt/offhand/model
RUN /opt/offhand/venv/bin/offhand export --model /opt/offhand/model
RUN /opt/offhand/venv/bin/pip uninstall --yes onnx ml_dtypes safetensors huggingface-hub hf-xet fsspec pip
RUN chmod -R a+rX /opt/offhand

FROM python:3.11-slim
COPY --from=build /opt/offhand /opt/offhand
ENV PATH=/opt/offhand/venv/bin:$PATH
ENV OFFHAND_HOME=/opt/offhand/home OFFHAND_MODEL=/opt/offhand/model OFFHAND_HOST=0.0.0.0 OFFHAND_PROBE_PORT=9000
USER 65532:65532
EXPOSE 8000 9000
HEALTHCHECK --start-period=20s CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['OFFHAND_PROBE_PORT'])); c.request('GET', '/ready'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["offhand", "serve"]
