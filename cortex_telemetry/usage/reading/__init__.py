"""Read token counts from providers' replies."""
