// Runs one group of the tests, in a folder of its own.
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

static char folder[4096];

static int remove_entry(const char* path, const struct stat* status, int kind, struct FTW* place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

static void remove_folder(void) { nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

int main(int count, char** words) {
  const char* const group = count == 2 ? words[1] : "";
  const char* const temporary = getenv("TMPDIR");
  (void)snprintf(folder, sizeof folder, "%s/oncejit-c-XXXXXX",
                 temporary && *temporary == '/' ? temporary : "/tmp");
  CHECK(mkdtemp(folder) && atexit(remove_folder) == 0 && chdir(folder) == 0);

  if (strcmp(group, "engine") == 0) {
    test_engine();
  } else if (strcmp(group, "refusals") == 0) {
    test_refusals();
  } else if (strcmp(group, "operations") == 0) {
    oncejit_engine* const engine = new_engine(test_options());
    test_training_operations(engine);
    test_serving_operations(engine);
    test_hits(engine);
    oncejit_engine_destroy(engine);
  } else {
    (void)fputs("Usage: oncejit_c_tests engine|refusals|operations\n", stderr);
    return 1;
  }
  return 0;
}
