FROM python:3.12-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY selector selector
COPY streams streams
# Such as [encoder,language,msk,otel]. pyproject.toml lists them.
ARG EXTRAS=""
RUN python -m venv /opt/selector && /opt/selector/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS}"

FROM python:3.12-slim
COPY --from=build /opt/selector /opt/selector
# Models are downloaded here, so mount a volume on it if the root is read-only.
RUN install -d -o 10001 -g 10001 /var/cache/selector
# The worker, the runner and the gateway all serve on this port, and all have /ready.
ENV PATH=/opt/selector/bin:$PATH SELECTOR_CONFIG=/etc/selector/policy.yaml SELECTOR_HTTP=0.0.0.0:8080 \
    HF_HOME=/var/cache/selector/huggingface XDG_CACHE_HOME=/var/cache/selector
USER 10001:10001
EXPOSE 8080
HEALTHCHECK --interval=10s --start-period=30s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/ready', timeout=3)"]
ENTRYPOINT ["selector"]
CMD ["run"]
