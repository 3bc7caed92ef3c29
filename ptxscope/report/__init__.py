"""Results as text, Markdown, JSON, HTML and figures. Renderers compute nothing."""
