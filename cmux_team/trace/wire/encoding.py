"""Undoes `Content-Encoding` for the record. What is passed on stays as it came."""

import zlib
from collections.abc import Callable

import zstandard

DECODING_ERRORS = (zlib.error, zstandard.ZstdError)
_READABLE = ("gzip", "deflate", "zstd", "identity")


def decoder(encoding: str) -> Callable[[bytes], bytes]:
    """A function to call with each piece of the body in turn."""
    match encoding.strip().lower():
        case "gzip" | "x-gzip" | "deflate":
            return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress
        case "zstd":
            return zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress
    return bytes


def readable_encodings(accepted: str) -> str:
    """An `Accept-Encoding` without those that we could not read a reply's usage from."""
    offers = (offer.strip() for offer in accepted.split(","))
    return ", ".join(offer for offer in offers if offer.lower().startswith(_READABLE)) or "identity"
