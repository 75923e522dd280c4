"""Keep usage, scores and the spans left at exit in files, until every backend has taken them."""
