"""Small PDFs, built in each of the ways that writers build them."""

import base64
import zlib


def stream(data, dictionary=b"", filters=b"/FlateDecode"):
    packed = zlib.compress(data) if b"Flate" in filters else data
    if b"ASCII85" in filters:
        packed = base64.a85encode(packed) + b"~>"
    named = b"/Filter [%b]" % filters if filters else b""
    return b"<< /Length %d %b %b >>\nstream\n%b\nendstream" % (len(packed), named, dictionary, packed)


def page_tree(pages, *, count=None, page=b"<< /Type /Page /Contents 3 0 R >>"):
    """Object 1 is the catalogue, 2 the tree's root, and the pages begin at 10."""
    kids = b" ".join(b"%d 0 R" % (10 + index) for index in range(pages))
    root = b"<< /Type /Pages /Count %d /Kids [%b] >>" % (pages if count is None else count, kids)
    return {1: b"<< /Type /Catalog /Pages 2 0 R >>", 2: root} | dict.fromkeys(range(10, 10 + pages), page)


def in_object_stream(objects):
    index = body = b""
    for number, text in objects.items():
        index += b"%d %d " % (number, len(body))
        body += text + b"\n"
    return {4: stream(index + body, b"/Type /ObjStm /N %d /First %d" % (len(objects), len(index)))}


def pdf_of(objects, trailer=b""):
    written = b"".join(b"%d 0 obj\n%b\nendobj\n" % entry for entry in objects.items())
    return b"%%PDF-1.7\n%btrailer\n<< /Root 1 0 R %b >>\n%%%%EOF\n" % (written, trailer)


def pdf(pages, text=b"Hello"):
    return pdf_of(in_object_stream(page_tree(pages)) | {3: stream(b"BT (%b) Tj ET" % text)})


def encoded(data):
    return base64.b64encode(data).decode()
