"""Writes every packaging into a folder: `python -m slipway.install.deploy_files deploy`."""

import shutil
import sys
from pathlib import Path

from slipway.install import chart, kustomize, model, overlays, values
from slipway.install.kustomize import within
from slipway.install.names import NAMESPACE
from slipway.install.template import HelmRelease
from slipway.kube.objects import Json
from slipway.manifests.writer import dump_yaml
from slipway.registry.kinds import DEFINITIONS

_NOTICE = "Written by `make deploy-files` from src/slipway/install."
_CHART = "helm/slipway"


def deploy_files() -> dict[str, str]:
    # The base borrows the chart's CRDs, which saves a third copy of them.
    definitions = f"{_CHART}/{chart.DEFINITIONS_FOLDER}"
    default_installation = model.installation(HelmRelease(NAMESPACE, values.defaults()))
    files = {
        "slipway.yaml": "---\n".join(map(_document, default_installation)),
        **within(_CHART, chart.chart_files()),
        f"{definitions}/kustomization.yaml": kustomize.kustomization(
            resources=[chart.file_of(kind) for kind in DEFINITIONS]
        ),
        **within("kustomize/base", kustomize.base_files(f"../../{definitions}")),
        **within("kustomize/components", kustomize.component_files()),
        **within("kustomize/overlays", overlays.overlay_files()),
    }
    return {name: _notice(name) + text for name, text in files.items()}


def _document(manifest: Json) -> str:
    if manifest["kind"] == "CustomResourceDefinition":
        return chart.compact(manifest)
    return dump_yaml([manifest])


def _notice(name: str) -> str:
    if not name.endswith((".yaml", ".tpl")):
        return ""
    return "{{/* " + _NOTICE + " */}}\n" if "/templates/" in name else f"# {_NOTICE}\n"


def write(folder: Path) -> None:
    files = deploy_files()
    for packaging in (_CHART, "kustomize"):
        shutil.rmtree(folder / packaging, ignore_errors=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
