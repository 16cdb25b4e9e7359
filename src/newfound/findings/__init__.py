"""Findings, and the browser page on which a person names them."""
