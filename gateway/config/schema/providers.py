"""The keys of the `providers` section."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from gateway.config.schema import values as v
from gateway.config.schema.section import LimitsSection, Section
from gateway.model.simulation import Simulation
from gateway.providers.adapter import ApiName, TokenCounting
from gateway.providers.presets import PRESETS
from gateway.providers.registry import ADAPTERS

# pydantic validates against the names in the two tables, which a type checker cannot list.
if TYPE_CHECKING:
    KindName = str
    PresetName = str
else:
    KindName = Literal[*ADAPTERS]
    PresetName = Literal[*PRESETS]


class SimulationSection(Section):
    first_token: v.Duration = Field(Simulation().first_token, description="The median wait. Default: 300ms.")
    tokens_per_second: v.Number = Field(Simulation().tokens_per_second, description="0: all at once. Default: 80.")
    output_tokens: v.PositiveCount = Field(Simulation().output_tokens, description="A typical answer. Default: 60.")
    error_rate: v.Fraction = Field(Simulation().error_rate, description="The share of calls that fail, such as 10%.")
    error_status: v.ErrorStatus = Field(Simulation().error_status, description="Their status. Default: 503.")
    rpm: v.PositiveCount | None = Field(None, description="Above this many requests per minute it answers 429.")
    tpm: v.PositiveCount | None = Field(None, description="Above this many tokens per minute it answers 429.")
    seed: v.Count | None = Field(None, description="Makes its pacing and failures repeatable.")


class ProviderSection(Section):
    kind: v.Choice[KindName] = Field(description="How the provider is addressed and authenticated.")
    preset: v.Choice[PresetName] | None = Field(
        None, description="Compatible only: a known server's address, quirks and prices."
    )
    base_url: v.SecretText | None = Field(None, description="What the provider's own SDK takes as its base URL.")
    api_key: v.Credential | None = Field(None, description="The provider's key, usually as ${NAME}.")
    apis: v.OneOrMore[v.Choice[ApiName]] | None = Field(None, description="All that it speaks. Default: by kind.")
    api_version: v.HeaderText | None = Field(None, description="Azure only: selects the routes by deployment.")
    auth: v.Choice[Literal["entra"]] | None = Field(None, description="Azure only: Entra tokens instead of a key.")
    region: v.Region | None = Field(None, description="Bedrock's region, or Vertex's location (default: global).")
    project: v.Project | None = Field(None, description="Vertex only: the Google Cloud project.")
    credentials_file: v.SecretText | None = Field(None, description="Vertex only. Default: Google's own search.")
    profile: v.Label | None = Field(None, description="Bedrock only: an AWS profile. Default: the usual chain.")
    headers: dict[str, v.SecretHeader] = Field({}, description="Sent with every call.")
    ca_file: v.Text | None = Field(None, description="PEM certificates to trust instead of the system's.")
    stream_usage: v.Flag | None = Field(
        None, description="false for a server that refuses stream_options.include_usage."
    )
    limits: LimitsSection | None = Field(None, description="The quota of this key, across all models.")
    token_counting: v.Choice[TokenCounting] | None = Field(
        None, description="How the provider charges a call to its token limit. Default: by kind."
    )
    catalogue: v.Label | None = Field(
        None, description="Whose catalogue prices apply, such as groq, or `none`. Default: by base URL, then kind."
    )
    discount: v.ExactPercent | None = Field(None, description="Comes off every price of this provider, such as 15%.")
    shared_ids: v.OneOrMore[v.Label] = Field(
        default_factory=list,
        description="Ids of files, vector stores and the like that every tenant may name. A final * matches any rest.",
    )
    id_owners: dict[str, v.Label] = Field(
        {}, description="The tenant that owns each of these ids, whichever made it or named it first."
    )
    simulation: SimulationSection | None = Field(None, description="How a simulated provider behaves.")
