// Loads each library with all its symbols bound, then names the C library that did it.
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <stdio.h>

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    if (dlopen(argv[i], RTLD_NOW) == NULL) {
      fprintf(stderr, "%s\n", dlerror());
      return 1;
    }
  }
  printf("%d libraries load with glibc %s\n", argc - 1, gnu_get_libc_version());
  return 0;
}
