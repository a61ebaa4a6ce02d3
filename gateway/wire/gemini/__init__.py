"""Google's generateContent API, on the Gemini API and on Vertex AI. Start with `endpoint`."""
