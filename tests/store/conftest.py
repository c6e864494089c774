from tests.support.outside.postgres import postgres as postgres
