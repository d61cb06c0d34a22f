"""Finding a font that has the letters of a class name."""

from functools import lru_cache
from pathlib import Path


@lru_cache(maxsize=1024)
def font_file(text: str) -> str:
    """The installed font that lacks the fewest of these letters. matplotlib's own comes first."""
    from matplotlib import font_manager, ft2font

    def missing(path: str) -> int:
        try:
            font = ft2font.FT2Font(path)
        except OSError, RuntimeError:
            return len(text) + 1
        if not font.scalable:
            return len(text) + 1
        return sum(not font.get_char_index(ord(letter)) for letter in text)

    default = str(font_manager.findfont("DejaVu Sans"))
    if not missing(default):
        return default
    # LastResort has a placeholder for every letter. Short names tend to be the regular weights.
    installed = [path for path in font_manager.findSystemFonts() if "LastResort" not in path]
    installed.sort(key=lambda path: (len(Path(path).name), path))
    return min([default, *installed], key=missing)
