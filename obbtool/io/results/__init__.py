"""How a result is shown and saved: one model of tables and text, and its renderers."""
