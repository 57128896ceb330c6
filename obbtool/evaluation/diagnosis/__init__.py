"""Find the convention error behind a low score, such as angles that run the wrong way.

`search` undoes each common error on a small `sample` of the boxes, and `scale` estimates how the
images may have been resized. This runs on many ordinary evaluations, so it is kept cheap. Only if
some trial matches more objects is `findings` imported, which tests it properly and words a warning.
"""
