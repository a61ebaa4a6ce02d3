"""Label values. What the policy names is kept; what a caller or a provider makes up is kept up to a cap."""

import re
from pathlib import Path

from gateway.config.policy import Policy
from gateway.model.record import Record
from gateway.telemetry.metrics.series import SEPARATOR, key_of

OTHER = "other"
MOST_MODELS = 100
MOST_CODES = 50

_PLAIN = re.compile(r"[\w.:/@+-]{1,160}", re.ASCII)


class CappedValues:
    """The first few values. With a file, they are the first that any worker appended to it, so all workers agree."""

    def __init__(self, most: int, file: Path | None) -> None:
        self.most = most
        self.values: set[str] = set()
        self._file = file

    def label(self, value: str) -> str:
        if value in self.values:
            return value
        # A worker gets to the file at most `most` times in its life, since each visit adds a value.
        if len(self.values) < self.most and _PLAIN.fullmatch(value):
            self.values.update(list(dict.fromkeys(self._offer(value)))[: self.most])
        return value if value in self.values else OTHER

    def _offer(self, value: str) -> list[str]:
        if self._file is None:
            return [value]
        try:
            with self._file.open("ab", buffering=0) as file:
                file.write(f"{value}\n".encode())
            return self._file.read_text("ascii", "replace").split("\n")[:-1]
        except OSError:
            self._file = None  # The cap then holds for each worker.
            return [value]


class LabelLimiter:
    def __init__(self, policy: Policy, folder: Path | None = None) -> None:
        self._prompts = CappedValues(policy.max_prompt_labels, folder and folder / "prompts")
        self._upstream = CappedValues(MOST_MODELS, folder and folder / "upstream")
        self.reported_models = CappedValues(MOST_MODELS, folder and folder / "reported")
        self.finish_reasons = CappedValues(MOST_CODES, folder and folder / "reasons")
        self.error_codes = CappedValues(MOST_CODES, folder and folder / "codes")
        self.apply(policy)

    def apply(self, policy: Policy) -> None:
        self.policy = policy
        self._prompts.most = policy.max_prompt_labels
        models = (*policy.models.values(), *(model for _, model in policy.patterns))
        self._named = {*policy.models, *(target.model for model in models for target in model.targets)}

    def model(self, record: Record) -> str:
        if record.model_entry or record.model is None:
            return record.model_entry or ""
        return record.model if record.model in self.policy.models else OTHER

    def version(self, prompt: str | None, version: str | None, *, may_add: bool = True) -> str:
        """Two values: the prompt and its version."""
        if prompt is None:
            return SEPARATOR
        version = version or ""
        if (known := self.policy.prompts.get(prompt)) and version in known.versions:
            return f"{prompt}\0{version}"
        both = f"{prompt}@{version}"
        if both in self._prompts.values or (may_add and self._prompts.label(both) == both):
            return f"{prompt}\0{version}"
        return key_of(OTHER, OTHER)

    def upstream_model(self, name: str, *, answered: bool) -> str:
        """A name that matched a pattern earns its label by being answered to, so that invented ones use up nothing."""
        if name in self._named or name in self._upstream.values:
            return name
        return self._upstream.label(name) if answered else OTHER
