"""Scoring detections against ground truth.

The steps, in order:

1. `scoring` reads both inputs. `inputs` and `joining` give them the same image and class names.
2. `verdicts` runs the stages of a `protocol`, and decides which detections are true positives.
3. `state` keeps those verdicts without the boxes. `curves` and `metrics` compute AP from it.
4. `result` is what the user gets, and `tables` is how it is printed.

`evaluator` runs the same steps on the `batches` of a training loop. `diagnosis` looks for a
convention error behind a low score. The modules for details, slices, plots and the HTML report
(`explorer`) are imported only when they are asked for.
"""
