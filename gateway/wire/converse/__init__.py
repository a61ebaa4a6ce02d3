"""Amazon Bedrock's Converse. Only providers speak it."""
