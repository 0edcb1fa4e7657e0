"""A record for people: one offline HTML file, and a Markdown summary."""
