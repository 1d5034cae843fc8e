# From the repository's root:  docker build -f k8s/Dockerfile -t IMAGE .

# Any image with Python 3.11 or newer as `python`, pip and libstdc++.
ARG BASE=python:3.11-slim-bookworm

# A stage of its own, so that an edit elsewhere in pyproject.toml does not install everything again.
FROM $BASE AS requirements
WORKDIR /src
COPY pyproject.toml constraints.txt ./
RUN python -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
    < pyproject.toml > requirements.txt

FROM $BASE AS dependencies
ARG VENV=/opt/netsteady
# The usual base has no bytecode for the standard library, and a read-only pod could not cache any.
RUN python -m compileall -q -x /site-packages/ "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
WORKDIR /src
COPY --from=requirements /src/requirements.txt /src/constraints.txt ./
RUN python -m venv --without-pip "$VENV" \
    && python -m pip --python "$VENV/bin/python" install --no-cache-dir --only-binary=:all: \
        --constraint constraints.txt --requirement requirements.txt

FROM dependencies AS build
ARG VENV=/opt/netsteady
# Without sandbox/, the wheel is built without the sandbox.
COPY pyproject.toml README.md LICENSE ./
COPY runtime runtime
COPY gateway gateway
COPY services services
COPY cli cli
RUN python -m pip --python "$VENV/bin/python" install --no-cache-dir --no-deps --root staged .

FROM dependencies
LABEL org.opencontainers.image.title="netsteady" org.opencontainers.image.licenses="Apache-2.0"
ENV PATH="/opt/netsteady/bin:$PATH" PYTHONUNBUFFERED=1
WORKDIR /
USER 65532:65532
ENTRYPOINT ["netsteady"]
COPY --from=build /src/staged /
# Loads gRPC, so a base that lacks a library fails here and not in a pod.
RUN netsteady gateway --help > /dev/null
