"""Shows records in a terminal, as Markdown and as HTML, and shows progress."""
