from gateway.model.errors import invalid
from gateway.pipeline.call import Call


def apply_prompt(call: Call) -> None:
    options = call.options
    if options.prompt:
        raise invalid(f"The prompt `{options.prompt}` is not in the policy. Send none, or have it added.")
    if options.prompt_label:
        call.record.prompt, call.record.prompt_version = options.prompt_label
        call.reply.headers["x-gateway-prompt"] = "@".join(options.prompt_label)
