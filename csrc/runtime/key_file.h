/* The user's own key, in mrc/key under the XDG configuration directory. */
#ifndef MRC_RUNTIME_KEY_FILE_H
#define MRC_RUNTIME_KEY_FILE_H

#include "runtime/secret.h"

/* Makes the file if there is none. However many processes and hosts do so at once, all get one key. A failure
 * names the ways to do without the file. */
int mrc_key_file_load(struct mrc_secret_text *secret);

bool mrc_key_file_exists(void);

#endif
