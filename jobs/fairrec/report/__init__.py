"""A decision for people: one offline HTML file, and a Markdown summary."""
