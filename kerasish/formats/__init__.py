"""File formats. `docs/saving.md` describes the layouts."""
