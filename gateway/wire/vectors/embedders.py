"""Each provider's request and reply for embeddings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gateway.wire.documents import Document, as_count, as_object, as_objects, is_count
from gateway.wire.translate.crossing import Unsupported


@dataclass(frozen=True, slots=True)
class Batch:
    model: str
    texts: list[str]
    dimensions: int | None
    input_type: str | None  # Cohere's word for what the vectors are for


@dataclass(frozen=True, slots=True)
class Embedder:
    path: str
    most_inputs: int
    write: Callable[[Batch], Document]
    read: Callable[[Document], tuple[list[Any], Any]]  # the vectors, and the tokens if they are reported
    takes_dimensions: bool = True
    takes_input_type: bool = True


TASKS = {
    "search_document": "RETRIEVAL_DOCUMENT",
    "search_query": "RETRIEVAL_QUERY",
    "classification": "CLASSIFICATION",
    "clustering": "CLUSTERING",
}


def embedder_for(provider_format: str, model: str) -> Embedder:
    if provider_format == "gemini":
        return Embedder(":batchEmbedContents", 100, _write_gemini, _read_gemini)
    if provider_format == "vertex_gemini":
        return Embedder(":predict", 1 if "gemini" in model else 250, _write_vertex, _read_vertex)
    if provider_format == "converse" and "cohere" in model:
        return Embedder("/invoke", 96, _write_cohere, _read_cohere, takes_dimensions="-v3" not in model)
    if provider_format == "converse" and "nova" not in model and "twelvelabs" not in model:
        return Embedder(
            "/invoke", 1, _write_titan, _read_titan, takes_dimensions="-v1" not in model, takes_input_type=False
        )
    raise Unsupported("model", "has a target whose embeddings the gateway cannot request. Use another model.")


def _given(**fields: Any) -> Document:
    return {name: value for name, value in fields.items() if value is not None}


def _write_gemini(batch: Batch) -> Document:
    options = _given(outputDimensionality=batch.dimensions, taskType=TASKS.get(batch.input_type or ""))
    model = f"models/{batch.model.removeprefix('models/')}"
    return {"requests": [{"model": model, "content": {"parts": [{"text": text}]}, **options} for text in batch.texts]}


def _read_gemini(reply: Document) -> tuple[list[Any], Any]:
    vectors = [entry.get("values") for entry in as_objects(reply.get("embeddings"))]
    return vectors, as_object(reply.get("usageMetadata")).get("promptTokenCount")


def _write_vertex(batch: Batch) -> Document:
    task = _given(task_type=TASKS.get(batch.input_type or ""))
    # OpenAI refuses a text that is too long. Its callers do not expect the vector of only its start.
    parameters = _given(autoTruncate=False, outputDimensionality=batch.dimensions)
    return {"instances": [{"content": text, **task} for text in batch.texts], "parameters": parameters}


def _read_vertex(reply: Document) -> tuple[list[Any], Any]:
    entries = [as_object(prediction.get("embeddings")) for prediction in as_objects(reply.get("predictions"))]
    counts = [as_object(entry.get("statistics")).get("token_count") for entry in entries]
    tokens = sum(map(as_count, counts)) if all(map(is_count, counts)) else None
    return [entry.get("values") for entry in entries], tokens


def _write_titan(batch: Batch) -> Document:
    return _given(inputText=batch.texts[0], dimensions=batch.dimensions)


def _read_titan(reply: Document) -> tuple[list[Any], Any]:
    return [reply.get("embedding")], reply.get("inputTextTokenCount")


def _write_cohere(batch: Batch) -> Document:
    input_type = batch.input_type or "search_document"
    return _given(texts=batch.texts, input_type=input_type, truncate="NONE", output_dimension=batch.dimensions)


def _read_cohere(reply: Document) -> tuple[list[Any], Any]:
    vectors = as_object(reply.get("embeddings")).get("float") or reply.get("embeddings")
    tokens = as_object(as_object(reply.get("meta")).get("billed_units")).get("input_tokens")
    return vectors if type(vectors) is list else [], tokens
