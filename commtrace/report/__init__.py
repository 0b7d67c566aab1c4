"""Offline HTML pages. A module in `pages` lays a result out as a `Page` of plain data, which `render` writes."""

from commtrace.runtime.output import text_kind

PAGE = text_kind("a page of commtrace", '<meta name="generator" content="commtrace ')
