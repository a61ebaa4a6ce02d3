"""The API formats that are served."""

from gateway.wire.api import Api
from gateway.wire.chat.api import Chat
from gateway.wire.embeddings import Embeddings
from gateway.wire.messages.api import CountTokens, Messages
from gateway.wire.responses.api import Responses

APIS: dict[str, Api] = {api.name: api for api in (Chat(), Responses(), Embeddings(), Messages(), CountTokens())}
