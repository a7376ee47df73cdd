"""File formats. `docs/formats.md` describes the layouts."""
