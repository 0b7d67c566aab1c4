"""Results as people read them. `pages` lays each out as a Document, which `terminal` and `html` render."""

from commtrace.runtime.output import text_kind

PAGE = text_kind("a page of commtrace", '<meta name="generator" content="commtrace ')
