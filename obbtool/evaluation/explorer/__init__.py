"""The HTML report, in which the matches of an evaluation can be browsed."""
