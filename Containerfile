# Any image with Python 3.11 or later, venv, sh and getent. PyTorch workers wait for their master with the last two.
ARG BASE=python:3.11.17-slim
# For --target=transformers-gpu: an image that has PyTorch for CUDA or ROCm. The default only spares the other
# targets that download, under builders that run every stage.
ARG GPU_BASE=python:3.11.17-slim

# The CPU build from conda-forge, since pip's brings gigabytes of CUDA. It has a Python of its own.
FROM ${BASE} AS pytorch
# To save the download, mount a rattler cache and name it here.
ARG RATTLER_CACHE_DIR=/tmp/bootstrap/cache
COPY scripts/conda_prefix.py scripts/pytorch-environment.txt /usr/src/scripts/
# PyTorch loads nothing that is removed here. SymPy comes without byte code, and PyTorch imports much of it.
RUN set -e; cd /usr/src/scripts; \
    python -m venv /tmp/bootstrap; \
    /tmp/bootstrap/bin/pip install --no-cache-dir 'py-rattler==0.30.*'; \
    HOME=/tmp/bootstrap /tmp/bootstrap/bin/python conda_prefix.py /opt/conda $(cat pytorch-environment.txt); \
    cd /opt/conda; \
    rm -rf /tmp/bootstrap include share/doc share/man bin/protoc* lib/*.a lib/libmkl_scalapack* lib/libmkl_*ilp64*; \
    bin/python -m compileall -q -j0 -x /tests/ lib/python3.??/site-packages/sympy
ENV PATH=/opt/conda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

FROM pytorch AS transformers-dependencies
COPY pyproject.toml constraints.txt /usr/src/slipway/
RUN set -e; cd /usr/src/slipway; \
    python -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
print(*p["dependencies"], *p["optional-dependencies"]["serve"], sep="\n")' > requirements.txt; \
    pip install --no-cache-dir --root-user-action=ignore --constraint constraints.txt --requirement requirements.txt

# The model server: build it with --target=transformers.
FROM transformers-dependencies AS transformers
COPY . /usr/src/slipway/
RUN PIP_CONSTRAINT=/usr/src/slipway/constraints.txt PIP_BUILD_CONSTRAINT=/usr/src/slipway/constraints.txt \
    pip install --no-cache-dir --root-user-action=ignore --no-deps /usr/src/slipway
USER 65532:65532
ENTRYPOINT ["python", "-m", "slipway.runtime"]
CMD ["--model=/mnt/models", "--host=0.0.0.0"]

# The same server for a GPU. Such a base may keep PyTorch in the system's own Python.
FROM ${GPU_BASE} AS transformers-gpu
COPY . /usr/src/slipway/
RUN PIP_CONSTRAINT=/usr/src/slipway/constraints.txt PIP_BUILD_CONSTRAINT=/usr/src/slipway/constraints.txt \
    PIP_BREAK_SYSTEM_PACKAGES=1 python -m pip install --no-cache-dir --root-user-action=ignore '/usr/src/slipway[serve]'
USER 65532:65532
ENTRYPOINT ["python", "-m", "slipway.runtime"]
CMD ["--model=/mnt/models", "--host=0.0.0.0"]

# The launcher of a kubeflow.org/v1 MPIJob copies this in. It is statically linked, so it runs in any image.
FROM ${BASE} AS kubectl
ARG RATTLER_CACHE_DIR=/tmp/bootstrap/cache
COPY scripts/conda_prefix.py /usr/src/scripts/
# conda-forge does not build it for Linux on Arm, so there it comes from the Kubernetes project.
RUN set -e; version=1.34.3; \
    if [ "$(uname -m)" = aarch64 ]; then \
        python -c 'import sys, urllib.request; urllib.request.urlretrieve(sys.argv[1], "/kubectl")' \
            "https://dl.k8s.io/release/v$version/bin/linux/arm64/kubectl"; \
        chmod 755 /kubectl; \
    else \
        python -m venv /tmp/bootstrap; \
        /tmp/bootstrap/bin/pip install --no-cache-dir 'py-rattler==0.30.*'; \
        HOME=/tmp/bootstrap /tmp/bootstrap/bin/python /usr/src/scripts/conda_prefix.py /tmp/client "kubernetes-client=$version"; \
        cp /tmp/client/bin/kubectl /kubectl; rm -rf /tmp/bootstrap /tmp/client; \
    fi; \
    /kubectl version --client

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
COPY --from=kubectl /kubectl /opt/slipway/bin/kubectl

# Last, which makes it the default target.
FROM dependencies AS operator
# Manifests and scripts written for Kubeflow's operator start it by this name.
RUN printf '#!/bin/sh\nexec slipway operator "$@"\n' > /manager && chmod 755 /manager
COPY . /usr/src/slipway/
RUN PIP_CONSTRAINT=/usr/src/slipway/constraints.txt PIP_BUILD_CONSTRAINT=/usr/src/slipway/constraints.txt \
    pip install --no-cache-dir --no-deps /usr/src/slipway
USER 65532:65532
ENTRYPOINT ["slipway"]
CMD ["operator"]
