"""A job's variables and arguments, written so that Kubernetes passes them on as they were typed."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from slipway.errors import UserError, quoted
from slipway.kube.objects import Json

# Each name must also do as a key of a Secret.
_NAME = re.compile(r"[A-Za-z_][-A-Za-z0-9_.]{0,200}")
# Kubernetes reads $(NAME) as a variable and $$ as one $. It leaves any other $ alone.
_SPECIAL_DOLLAR = re.compile(r"\$(?=[$(])")
_CREDENTIAL_NAME = re.compile(
    r"secret|passw(or)?d|credential|(api|access)[-_]?key|(^|[-_.])(token|key|pass|pwd|auth|pat)$",
    re.IGNORECASE,
)
_URL_WITH_A_LOGIN = re.compile(r"://[^/\s]*@")


def literal(text: str) -> str:
    """Escape an argument or a value, so that the kubelet's expansion gives back exactly this text."""
    return _SPECIAL_DOLLAR.sub("$$", text)


def looks_secret(name: str, value: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name) or _URL_WITH_A_LOGIN.search(value))


def is_variable_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def check_text(text: str, what: str) -> None:
    """Refuse what neither a manifest nor a process can hold."""
    if "\0" in text:
        raise UserError(f"{what} has a null character in it; remove that")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError(f"{what} is not UTF-8 text; convert it") from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Read the values of `-e`."""
    variables = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"-e {quoted(name)}: write it as KEY=VALUE")
        variables[name.strip()] = value
    return variables


@dataclass(frozen=True)
class JobVariables:
    """The variables that the user gave, sorted into those that a manifest may show and the rest."""

    shown: Mapping[str, str]
    secret: Mapping[str, str]

    @classmethod
    def sort(cls, given: Mapping[str, str], from_files: Mapping[str, str]) -> "JobVariables":
        """Files are where people keep credentials, so all their values count as secret. `given` wins."""
        for name, value in given.items():
            if not is_variable_name(name):
                raise UserError(f"-e {quoted(name)}: use letters, digits and underscores in the name")
            check_text(value, f"-e {name}")
        shown = {name: value for name, value in given.items() if not looks_secret(name, value)}
        secret = {name: value for name, value in {**from_files, **given}.items() if name not in shown}
        return cls(shown, secret)

    def entries(self, secret_name: str) -> list[Json]:
        """A container's `env`."""
        shown: list[Json] = [{"name": name, "value": literal(value)} for name, value in self.shown.items()]
        references: list[Json] = [
            {"name": name, "valueFrom": {"secretKeyRef": {"name": secret_name, "key": name}}}
            for name in self.secret
        ]
        return shown + references
