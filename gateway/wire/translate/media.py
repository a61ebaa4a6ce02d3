"""Reads and writes attachments. The gateway never fetches a URL, so a link can only go to a provider that does."""

from base64 import b64decode
from pathlib import PurePosixPath

from gateway.model.chat_request import Media, Text
from gateway.wire.translate.translation import Translation, UntranslatableRequest

PDF = "application/pdf"
_BY_SUFFIX = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".pdf": PDF,
    ".txt": "text/plain",
    ".md": "text/markdown",
    ".csv": "text/csv",
}


def guess_type(name: str, usual: str) -> str:
    """Return the media type that a file's name or URL suggests, or else `usual`."""
    return _BY_SUFFIX.get(PurePosixPath(name.partition("?")[0][-16:]).suffix.lower(), usual)


def from_url(url: str, usual_type: str, field: str, name: str = "") -> Text | Media:
    """Read an attachment from a public URL or a data URL."""
    if url.startswith(("https://", "http://")):
        return Media(guess_type(url, usual_type), url=url, name=name)
    header, comma, data = url.partition(",")
    if not (comma and header.startswith("data:") and header.endswith(";base64")):
        raise UntranslatableRequest(
            field, "must be a public URL or base64 data: a stored file belongs to one provider."
        )
    return from_data(header[5:].partition(";")[0] or usual_type, data, field, name)


def image(url: str, detail: str, field: str) -> Text | Media:
    """Read an image as OpenAI's formats give one."""
    read = from_url(url, "image/jpeg", field)
    if isinstance(read, Media):
        read.detail = detail or None
    return read


def from_file(data: str, name: str, field: str) -> Text | Media:
    """Read OpenAI's `file_data`, which is a data URL or bare base64."""
    media_type = guess_type(name, PDF)
    return (
        from_url(data, media_type, field, name)
        if data.startswith("data:")
        else from_data(media_type, data, field, name)
    )


def from_data(media_type: str, data: str, field: str, name: str = "") -> Text | Media:
    """Read an attachment from base64. A plain-text document becomes text, which every provider takes."""
    if not data:
        raise UntranslatableRequest(field, "must hold the file's data: a stored file belongs to one provider.")
    if "-" in data or "_" in data:  # Google's SDK writes the URL-safe alphabet.
        data = data.replace("-", "+").replace("_", "/")
    if not media_type.startswith("text/"):
        return Media("image/jpeg" if media_type == "image/jpg" else media_type, data, name=name)
    try:
        return titled(name, b64decode(data).decode())
    except ValueError:
        raise UntranslatableRequest(field, "must be UTF-8 text in base64.") from None


def titled(title: str, text: str) -> Text:
    return Text(f"{title}\n\n{text}" if title else text)


def as_url(media: Media) -> str:
    return media.url or f"data:{media.media_type};base64,{media.data}"


def drop_detail(media: Media, translation: Translation) -> None:
    """Note that the provider is not sent the image's `detail`."""
    if media.detail not in (None, "auto"):
        translation.drop("detail")


def unsupported(media: Media, translation: Translation) -> UntranslatableRequest:
    """Return the error for an attachment that the target does not take."""
    how = "by URL. Send its data instead." if media.url else "in this place. Remove it."
    return translation.untranslatable(
        "messages", f"holds {media.media_type[:80]}, which the target does not take {how}"
    )
