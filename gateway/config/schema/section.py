"""The base class of every section, and `limits`, which several sections contain."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, model_validator

from gateway.config.schema import values as v


class Section(BaseModel):
    """A mapping in a policy file. Unknown keys are errors, and no error quotes its input."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: object) -> object:
        """Treat a key that is `null` as absent, and a heading with nothing under it as an empty section."""
        if isinstance(value, dict):
            return {key: item for key, item in value.items() if item is not None or key not in cls.model_fields}
        return {} if value in ("", None) else value

    def given(self, *names: str) -> dict[str, Any]:
        """Return the values that the file sets, among `names` if there are any.

        Unset keys are left out, so that the defaults of the compiled policy's classes apply to them.
        """
        return {name: getattr(self, name) for name in self.model_fields_set if not names or name in names}


def or_short_form(short_form: dict[str, Any]) -> GetPydanticSchema:
    """Return an annotation that makes the JSON schema accept `short_form` as well as the full section."""
    return GetPydanticSchema(get_pydantic_json_schema=lambda schema, handler: {"anyOf": [handler(schema), short_form]})


def given(section: Section | None) -> dict[str, Any]:
    """Return the values that an optional section sets."""
    return section.given() if section else {}


class LimitsSection(Section):
    rpm: v.PositiveCount | None = Field(None, description="Requests per minute.")
    tpm: v.PositiveCount | None = Field(None, description="Tokens per minute, input and output together.")
    input_tpm: v.PositiveCount | None = Field(None, description="Input tokens per minute.")
    output_tpm: v.PositiveCount | None = Field(None, description="Output tokens per minute.")
    concurrency: v.PositiveCount | None = Field(None, description="Calls in flight at once.")
    burst: v.PositiveDuration | None = Field(
        None, description="How much of the request rate may go at once. Default: 1s, or 60s for tenants and users."
    )
    token_burst: v.PositiveDuration | None = Field(None, description="The same for tokens. Default: 60s.")
