"""The HTML pages: tables that read on their own, and an explorer of the boxes behind them."""
