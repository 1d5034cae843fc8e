# From the repository's root:  docker build -f k8s/Dockerfile -t IMAGE .

FROM python:3.11-slim-bookworm AS build
ARG VENV=/opt/netsteady
WORKDIR /src
# Without sandbox/, the wheel is built without the sandbox.
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY runtime runtime
COPY gateway gateway
COPY services services
COPY cli cli
RUN python -m venv --without-pip "$VENV" \
    && python -m pip --python "$VENV/bin/python" install --no-cache-dir --only-binary=:all: --constraint constraints.txt . \
    && "$VENV/bin/netsteady" --version

FROM python:3.11-slim-bookworm
LABEL org.opencontainers.image.title="netsteady" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/netsteady /opt/netsteady
ENV PATH="/opt/netsteady/bin:$PATH" PYTHONUNBUFFERED=1
# This base image has no bytecode for the standard library, and a read-only pod could not cache any.
RUN python -m compileall -q -x /site-packages/ /usr/local/lib/python3.11
USER 65532:65532
ENTRYPOINT ["netsteady"]
