"""The real instrumentors, which a test turns on alone or together.

Anthropic's SDK needs none. It makes its own spans as soon as there is a global provider.
"""

import contextlib
import importlib
import sys

import pytest
import wrapt
from pydantic_ai import Agent

_CLASSES = {
    "OpenInference Anthropic": "openinference.instrumentation.anthropic.AnthropicInstrumentor",
    "OpenInference LangChain": "openinference.instrumentation.langchain.LangChainInstrumentor",
    "OpenInference OpenAI": "openinference.instrumentation.openai.OpenAIInstrumentor",
    "OpenLLMetry Anthropic": "opentelemetry.instrumentation.anthropic.AnthropicInstrumentor",
    "OpenLLMetry LangChain": "opentelemetry.instrumentation.langchain.LangchainInstrumentor",
    "OpenLLMetry OpenAI": "opentelemetry.instrumentation.openai.OpenAIInstrumentor",
    "OpenTelemetry OpenAI": "opentelemetry.instrumentation.genai.openai.OpenAIInstrumentor",
}
_WITHOUT_PYTHON_3_15 = "OpenInference Anthropic", "OpenInference LangChain"
_PATCHED_PACKAGES = "openai", "anthropic", "langchain", "langgraph"


@contextlib.contextmanager
def instrumented(provider, *names):
    """Turn on the named instrumentors, which send their spans to `provider`."""
    with contextlib.ExitStack() as stack:
        if any(name.startswith("OpenLLMetry") for name in names):
            stack.callback(_remove_leftover_wrappers)
        for name in names:
            if name == "pydantic-ai":
                Agent.instrument_all()
                stack.callback(Agent.instrument_all, False)
                continue
            module, _, class_name = _CLASSES[name].rpartition(".")
            if name in _WITHOUT_PYTHON_3_15 and sys.version_info >= (3, 15):
                pytest.skip("This instrumentor has no release for Python 3.15.")
            instrumentor = getattr(importlib.import_module(module), class_name)()
            instrumentor.instrument(tracer_provider=provider)
            stack.callback(instrumentor.uninstrument)
        yield


def _remove_leftover_wrappers():
    """OpenLLMetry leaves some of its wrappers in place, and they would reach later tests."""
    for module_name, module in list(sys.modules.items()):
        if not module_name.startswith(_PATCHED_PACKAGES):
            continue
        for owner in list(vars(module).values()):
            # `isinstance` would make the SDKs' lazy objects connect a default client.
            if issubclass(type(owner), type) and owner.__module__ == module_name:
                _unwrap_methods(owner)


def _unwrap_methods(owner):
    for name, method in list(vars(owner).items()):
        while issubclass(type(method), wrapt.FunctionWrapper):
            method = method.__wrapped__
            setattr(owner, name, method)
