"""Offline HTML pages. A module in `pages` lays a result out as a `Page` of plain data, which `render` writes."""
