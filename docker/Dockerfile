FROM python:3.12-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY selector selector
COPY streams streams
ARG EXTRAS=""
RUN python -m venv /opt/selector && /opt/selector/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS}"

FROM python:3.12-slim
COPY --from=build /opt/selector /opt/selector
ENV PATH=/opt/selector/bin:$PATH SELECTOR_CONFIG=/etc/selector/policy.yaml SELECTOR_HTTP=0.0.0.0:8080
USER 10001:10001
EXPOSE 8080
HEALTHCHECK --interval=10s --start-period=30s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/ready', timeout=3)"]
ENTRYPOINT ["selector"]
CMD ["run"]
