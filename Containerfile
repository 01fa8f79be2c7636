# Any image with Python 3.11 or later, venv, sh and getent. PyTorch workers wait for their master with the last two.
ARG BASE=python:3.11-slim

FROM ${BASE} AS dependencies
ENV PATH=/opt/slipway/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
COPY pyproject.toml constraints.txt /usr/src/slipway/
# Slim images ship the standard library without byte code, and a read-only root could never save any.
RUN set -e; cd /usr/src/slipway; \
    python -m venv /opt/slipway; \
    python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
        > requirements.txt; \
    pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt; \
    python -m compileall -q -x '/(tests?|site-packages)/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

FROM dependencies AS operator
COPY . /usr/src/slipway/
RUN PIP_CONSTRAINT=/usr/src/slipway/constraints.txt PIP_BUILD_CONSTRAINT=/usr/src/slipway/constraints.txt \
    pip install --no-cache-dir --no-deps /usr/src/slipway
USER 65532:65532
ENTRYPOINT ["slipway"]
CMD ["operator"]
