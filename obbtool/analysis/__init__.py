"""Error analysis of evaluation results, and audits of the data behind them."""
