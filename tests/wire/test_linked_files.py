import pytest

from gateway.wire.scan.linked_files import has_linked_file

LINK, DATA = "https://files.invalid/latest", "data:image/png;base64,AAAA"


def turn(*parts):
    return [{"role": "user", "content": list(parts)}]


def attachments(url):
    image = {"type": "input_image", "image_url": url}
    chat_parts = [
        {"type": "image_url", "image_url": {"url": url, "detail": "low"}},
        {"type": "image_url", "image_url": url},
        {"type": "video_url", "video_url": {"url": url}},
        {"type": "video", "video": [DATA, url]},
        {"type": "audio_url", "audio_url": {"url": url}},
        {"type": "input_audio", "input_audio": {"data": url, "format": "mp3"}},
        {"type": "document_url", "document_url": url},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": url}},
    ]
    gemini_parts = [
        {"fileData": {"fileUri": url}},
        {"file_data": {"file_uri": url}},
        {"fileData": {"file_uri": url}},
        {"functionResponse": {"name": "f", "parts": [{"fileData": {"fileUri": url}}]}},
        {"function_response": {"name": "f", "parts": {"file_data": {"fileUri": url}}}},
    ]
    return [
        *({"messages": turn(part)} for part in chat_parts),
        {"input": turn(image)},
        {"input": turn({"type": "input_file", "file_url": url})},
        {"input": [{"type": "function_call_output", "output": [image]}]},
        {"input": [{"type": "computer_call_output", "output": {"type": "computer_screenshot", "image_url": url}}]},
        *({"contents": [{"parts": [part]}]} for part in gemini_parts),
        {"contents": {"parts": gemini_parts[0]}},
        {"system_instruction": {"parts": gemini_parts[:1]}},
    ]


@pytest.mark.parametrize("url", [LINK, "HTTP://files.invalid/a", "gs://bucket/a.mp4", "s3://bucket/a.pdf"])
def test_a_link_is_found_in_every_place(url):
    assert [fields for fields in attachments(url) if not has_linked_file(fields)] == []


@pytest.mark.parametrize("data", [DATA, "aHR0cHM6Ly8=", ""])
def test_data_in_the_request_is_no_link(data):
    assert [fields for fields in attachments(data) if has_linked_file(fields)] == []


def test_anthropics_sources_are_found_at_any_depth():
    image = {"type": "image", "source": {"type": "url", "url": LINK}}
    for block in (
        image,
        {**image, "type": "document"},
        {"type": "tool_result", "content": [image]},
        {"type": "document", "source": {"type": "content", "content": [image]}},
    ):
        assert has_linked_file({"messages": turn(block)})


def test_a_url_in_text_in_a_citation_or_in_a_tools_data_is_no_file():
    own = {"image_url": LINK, "content": [{"fileData": {"fileUri": LINK}}]}
    blocks = [
        {"type": "text", "text": LINK, "citations": [{"url": LINK, "source": LINK}]},
        {"type": "tool_use", "input": own},
        {"type": "tool_result", "content": LINK},
        {"type": "search_result", "source": LINK, "content": []},
        {"type": "document", "source": {"type": "text", "data": LINK}},
    ]
    parts = [{"functionCall": {"args": own}}, {"functionResponse": {"response": own}}, {"text": LINK}]
    fields = {"messages": turn(*blocks), "contents": [{"parts": parts}], "input": LINK, "tools": [own]}
    assert not has_linked_file(fields)


def test_a_file_in_googles_extension_of_a_tool_message_is_found():
    parts = [{"file_data": {"mime_type": "image/jpeg", "file_uri": "gs://shop/dress.jpg"}}]
    assert has_linked_file({"messages": [{"role": "tool", "extra_content": {"google": {"parts": parts}}}]})
