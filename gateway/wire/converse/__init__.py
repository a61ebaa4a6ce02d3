"""Amazon Bedrock's Converse API. Only providers speak it, so its calls are always translated. Start with `endpoint`."""
