"""Chooses the template that turns a chat into a prompt."""

import logging
import os
from pathlib import Path

log = logging.getLogger(__name__)

# A transcript, which a model that was never taught to chat can still continue.
PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}\n\n{% endfor %}"
    "Assistant:"
)
# Such a model knows no end of turn, and would go on to write both sides. Its turn is one paragraph.
PLAIN_STOPS = ("\n\n", "\nUser:", "\nAssistant:", "\nSystem:")


def read_template(given: str | None) -> str | None:
    """The template that `--chat-template` holds or names."""
    if given is None or "{{" in given or "{%" in given:
        return given
    if os.path.isfile(given):
        return Path(given).read_text(encoding="utf-8")
    # Manifests for vLLM name files that only its image has.
    log.warning("ignoring --chat-template: there is no file %s", given)
    return None
