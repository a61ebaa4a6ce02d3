"""The keys of `limits`, wherever it stands."""

from pydantic import Field

from gateway.config.schema import values as v
from gateway.config.schema.section import Section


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
