"""The API formats that are served."""

from gateway.wire.chat.endpoint import ChatEndpoint
from gateway.wire.embeddings import EmbeddingsEndpoint
from gateway.wire.endpoint import Endpoint
from gateway.wire.messages.endpoint import CountTokensEndpoint, MessagesEndpoint
from gateway.wire.responses.endpoint import ResponsesEndpoint

ENDPOINTS: dict[str, Endpoint] = {
    api.name: api
    for api in (ChatEndpoint(), ResponsesEndpoint(), EmbeddingsEndpoint(), MessagesEndpoint(), CountTokensEndpoint())
}
