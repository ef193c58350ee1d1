"""Formula text to a response, fixed terms and bars. Nothing here sees the data's values."""
