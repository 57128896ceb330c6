"""Find the convention error behind a low score, such as angles that run the wrong way.

`search` undoes each common error on a small `sample` of the boxes, and `scale` estimates how the
images may have been resized. This runs on many ordinary evaluations, so it is kept cheap. If a
trial matches more objects, `findings` is imported to test it fully and to write a warning.
"""
