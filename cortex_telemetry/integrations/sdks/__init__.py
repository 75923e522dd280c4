"""Tell the wire hooks which client a request is from, and give its tries one span."""
