"""LangChain's standard suite for sandboxes, on `langchain-e2b`. ../test_e2b_clients.py runs this file."""

import os

import pytest
from e2b import Sandbox
from langchain_e2b import E2BSandbox
from langchain_tests import integration_tests

assert os.environ["E2B_API_URL"] == os.environ["E2B_SANDBOX_URL"] == os.environ["ARENITE_URL"]

# By name, each with its reason. One that passes fails the suite.
KNOWN_FAILURES: dict[str, str] = {}


class TestStandardSuite(integration_tests.SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with Sandbox.create() as sbx:
            yield E2BSandbox(sandbox=sbx)

    @pytest.fixture(autouse=True)
    def _expect_known_failures(self, request):
        if reason := KNOWN_FAILURES.get(request.node.name):
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
