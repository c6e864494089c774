from tests.support.postgres import postgres as postgres
